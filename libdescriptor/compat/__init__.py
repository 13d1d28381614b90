"""The interface of openkim/libdescriptor 0.2.3, on our kernels. See docs/compatibility.md."""

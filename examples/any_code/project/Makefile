CC = libdescriptor cc
CXX = libdescriptor cc
CFLAGS = -O2
CXXFLAGS = -O2

forces: forces.o libpair.a
	$(CXX) $^ -o $@

libpair.a: pair.o
	$(AR) rcs $@ $^

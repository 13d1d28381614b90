"""`__enzyme_batch`: a function, called on each of several sets of arguments in turn."""

from __future__ import annotations

from libdescriptor.cc.passing import Call, contents
from libdescriptor.compiler.ir.nodes import I64, Op, Symbol, Value, append


class Batch(Call):
    MARKERS = frozenset(["width", "vector", "scalar", "buffer"])
    fix = "give an argument once for each of enzyme_width, or once after enzyme_scalar"

    def results(self) -> list[Value]:
        places = self.places(self.returned, self.width) if self.returned else []
        lanes = [places[lane : lane + 1] for lane in range(self.width)]
        for parameters, what in self.parameters(start=bool(places)):
            leaves = [leaf for parameter in parameters for leaf in parameter.type.leaves]
            marker, split = self.marker(), ".coerce" in parameters[0].name
            del self.rest[: marker is not None]
            if marker == "buffer":
                (stride,) = self.take([I64], f"the stride of {what}")
                del self.rest[: self.marker() == "vector"]
                found = self.strided(self.take(leaves, what), stride, what)
            elif marker == "scalar":
                found = [self.take(leaves, what, split)] * self.width
            else:
                found = [self.take(leaves, what, split) for _ in lanes]
            for lane, values in zip(lanes, found, strict=True):
                lane += values
        if self.rest:
            raise self.error(f"too many arguments for '{self.name}'", self.fix)
        results: list[Value] = []
        for lane in lanes:
            call = Op("call", [Symbol(self.name), *lane], self.header.result.leaves)
            call.attrs["abi"] = self.header.abi
            results += append(call).results
        return contents(self.returned, places) if self.returned else results

"""What a slave is told on joining: the graph to match, the parameters and perhaps the recipe."""

import dis
import io
import pickle
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import cloudpickle

from metricsunits.cluster.recipe import Recipe, describe_graph
from metricsunits.errors import UsageError
from metricsunits.graph.workflow import Workflow


def _names_in_class_bodies(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_NAME")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in_class_bodies(constant)


class _FactoryPickler(cloudpickle.Pickler):
    """cloudpickle misses a global that only the body of a class within the factory uses."""

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        match reduced:
            case (_, _, (_, {"__globals__": dict(sent)}), *_) if isinstance(obj, FunctionType):
                used = obj.__globals__.keys() & _names_in_class_bodies(obj.__code__)
                sent.update({name: obj.__globals__[name] for name in used})
        return reduced


class Briefing(NamedTuple):
    graph: dict[str, str]
    params: bytes
    recipe: Recipe | None

    @classmethod
    def pack(cls, workflow: Workflow, params: Mapping[str, Any], recipe: Recipe | None) -> bytes:
        file = io.BytesIO()
        try:
            _FactoryPickler(file).dump(cls(describe_graph(workflow), cloudpickle.dumps(dict(params)), recipe))
        except Exception as error:
            raise UsageError(f"cannot send the factory and its parameters to slaves: {error}") from error
        return file.getvalue()

    def parameters(self) -> dict[str, Any]:
        return pickle.loads(self.params)

"""What a slave is told on joining: the graph to match, the parameters and perhaps the workflow's source."""

import dis
import io
import linecache
import marshal
import pickle
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import cloudpickle

from metricsunits.cluster.shipping.codec import Codec, class_key
from metricsunits.cluster.shipping.source import WorkflowSource, describe_graph
from metricsunits.errors import UsageError


def _names_in_class_bodies(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_NAME")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in_class_bodies(constant)


class _FactoryPickler(cloudpickle.Pickler):
    """Notes the classes that travel by value, and the text of the files that such code is from."""

    def __init__(self, file: io.BytesIO, classes: dict[str, type], file_lines: dict[str, list[str]]) -> None:
        super().__init__(file)
        self._classes, self._file_lines = classes, file_lines

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            self._file_lines.setdefault(obj.co_filename, linecache.getlines(obj.co_filename))
            return marshal.loads, (marshal.dumps(obj),)  # cloudpickle would drop the file's name.
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and reduced is not NotImplemented:
            self._classes.setdefault(class_key(obj), obj)
        match reduced:
            # cloudpickle misses a global that only the body of a class within the factory uses.
            case (_, _, (_, {"__globals__": dict(sent)}), *_) if isinstance(obj, FunctionType):
                used = obj.__globals__.keys() & _names_in_class_bodies(obj.__code__)
                sent.update({name: obj.__globals__[name] for name in used})
        return reduced


class SlaveSetup(NamedTuple):
    graph: dict[str, str]
    params: bytes
    source: WorkflowSource | None
    # Last, because they are filled while the others are pickled.
    classes: dict[str, type]
    file_lines: dict[str, list[str]]

    @classmethod
    def pack(cls, codec: Codec, params: Mapping[str, Any], source: WorkflowSource | None) -> bytes:
        """Also tells `codec` which classes the slaves will have."""
        file_lines: dict[str, list[str]] = {}

        def dumps(value: Any) -> bytes:
            file = io.BytesIO()
            _FactoryPickler(file, codec.classes, file_lines).dump(value)
            return file.getvalue()

        try:
            return dumps(
                cls(describe_graph(codec.workflow), dumps(dict(params)), source, codec.classes, file_lines)
            )
        except Exception as error:
            raise UsageError(f"cannot send the factory and its parameters to slaves: {error}") from error

    def build(self, source: WorkflowSource) -> Codec:
        """On a slave: its own workflow, whose tracebacks show the text that the master has."""
        for name, lines in self.file_lines.items():
            if lines != linecache.getlines(name):
                linecache.cache[name] = (0, None, lines, name)
        codec = Codec(source.build(self.parameters()))
        codec.classes = self.classes
        return codec

    def parameters(self) -> dict[str, Any]:
        return pickle.loads(self.params)

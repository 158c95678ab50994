"""Models and their contexts."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Unpack, overload

from ingot import _native
from ingot._arrays import Array, convert
from ingot._containers import containers, flatten_all
from ingot._describe import Memory, Port, TensorDesc, memory_from
from ingot._device import DeviceTensor, adopt_anywhere, is_on_device
from ingot._errors import InvalidArgument
from ingot._options import Options, native_options, size

if TYPE_CHECKING:
    from ingot._torch import CompiledModule

Path = str | os.PathLike[str]
Values = Mapping[str, Any]


def _encoded(path: Path) -> bytes:
    try:
        return os.fsencode(path)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"expected a path, got {type(path).__name__}") from error


def _convert_input(dtypes: dict[str, str], name: str, value: Any) -> Array:
    return convert(name, value, dtypes.get(name))


class _Runner:
    """Takes Python's values to a native model or context, and back."""

    def __init__(self, native: _native.Model | _native.Context, model: _native.Model) -> None:
        inputs, outputs, frozen = ([Port(*port) for port in ports] for ports in model.ports())
        self._run = native.run
        self._convert = partial(_convert_input, {p.name: p.dtype for p in inputs + frozen})
        self._adopt = adopt_anywhere
        self._input_containers = list(containers(inputs))
        self._output_containers = list(containers(outputs))

    def _convert_anywhere(self, name: str, value: Any) -> Array | DeviceTensor:
        return (self._adopt if is_on_device(value) else self._convert)(name, value)

    def run(self, inputs: Values, out: Values | None = None) -> dict[str, Any]:
        """The outputs by name, in the model's order. Those named in `out` are written there."""
        if self._input_containers and isinstance(inputs, Mapping):
            inputs = flatten_all(inputs, self._input_containers)
        outputs = self._run(inputs, out, self._convert_anywhere, self._adopt)
        for container in self._output_containers:
            container.gather(outputs)
        return outputs


class Context(_Runner):
    """One request at a time, with its own workspace and state."""

    def __init__(self, model: "Model", workspace: Any = None, stream: int | None = None) -> None:
        self._native = _native.Context(model._native)
        super().__init__(self._native, model._native)
        self.set_stream(stream)
        self.set_workspace(workspace)

    def set_stream(self, stream: int | None) -> None:
        """Later runs put their work on the CUDA stream with this handle, and wait for it."""
        try:
            self._native.set_stream(None if stream is None else size(stream))
        except (TypeError, ValueError) as error:
            raise InvalidArgument(f"stream={stream!r}: {error}") from error
        self._adopt = partial(adopt_anywhere, stream=stream)

    def set_workspace(self, workspace: Any) -> None:
        """Later runs use this memory. None goes back to memory of the context's own."""
        if workspace is None:
            return self._native.set_workspace(None, 0, 0, False)
        array = self._adopt("workspace", workspace)
        if isinstance(array, DeviceTensor):
            return self._native.set_workspace(array, array.address, array.nbytes, True)
        if not array.flags.c_contiguous or not array.flags.writeable or array.dtype.hasobject:
            raise InvalidArgument("workspace: expected contiguous, writable memory")
        return self._native.set_workspace(array, array.ctypes.data, array.nbytes, False)

    def get_state(self, name: str) -> Array:
        """A copy of the state that feeds the input of that name."""
        return self._native.state(str(name))

    def set_state(self, name: str, value: Any) -> None:
        self._native.set_state({name: value}, self._convert)

    def reset_state(self) -> None:
        """The next run starts from zeros, in the smallest shapes that fit its other inputs."""
        self._native.reset_state()

    @property
    def growable_nbytes(self) -> int:
        """What runs so far have needed for subgraphs and for sizes that depend on data."""
        return self._native.growable_bytes()


class Model(_Runner):
    """A compiled model, from `compile` or `load`. Every method is thread-safe."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        super().__init__(native, native)

    @cached_property
    def _tensors(self) -> Memory:
        return memory_from(self._native.tensors())

    @property
    def inputs(self) -> list[TensorDesc]:
        return list(self._tensors.inputs)

    @property
    def outputs(self) -> list[TensorDesc]:
        return list(self._tensors.outputs)

    @property
    def unbound_weights(self) -> list[TensorDesc]:
        return list(self._tensors.unbound_weights)

    @property
    def states(self) -> list[TensorDesc]:
        return list(self._tensors.states)

    @property
    def threads(self) -> int:
        return self._native.threads()

    def graph(self) -> str:
        """The compiled graph, as text for people."""
        return self._native.graph()

    def memory(self, shapes: Mapping[str, Sequence[int]] | None = None) -> Memory:
        """Dims that `shapes` leaves open count at the top of their ranges."""
        try:
            known = {str(name): list(map(size, dims)) for name, dims in (shapes or {}).items()}
        except (AttributeError, TypeError, ValueError) as error:
            raise InvalidArgument(f"shapes {shapes!r}: {error}") from error
        return memory_from(self._native.memory(known))

    def context(self, workspace: Any = None, stream: int | None = None) -> Context:
        return Context(self, workspace, stream)

    def bind(self, weights: Values, *, pack: bool = False) -> None:
        """Later runs read these unbound weights in place, or with `pack` from a faster copy."""
        self._native.bind(weights, bool(pack), adopt_anywhere)

    def save(self, path: Path, *, side_file: Path | None = None) -> None:
        """Large weights go to `side_file` if there is one, which several models may share."""
        self._native.save(_encoded(path), b"" if side_file is None else _encoded(side_file))


def thread_count(threads: int | None) -> int:
    try:
        return 0 if threads is None else size(threads)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"threads={threads!r}: {error}") from error


def _open(
    source: Path | bytes, options: Options, threads: int | None, *, compiles: bool, cache: bool
) -> Model:
    count = thread_count(threads)
    if isinstance(source, bytes | bytearray | memoryview):
        data, is_path = bytes(source), False
    else:
        data, is_path = _encoded(source), True
    return Model(_native.open(data, is_path, native_options(options), count, compiles, cache))


@overload
def compile(
    source: Path | bytes, *, threads: int | None = None, **options: Unpack[Options]
) -> Model: ...
@overload
def compile(
    source: Any, example_inputs: Any, *, threads: int | None = None, **options: Unpack[Options]
) -> "CompiledModule": ...


def compile(
    source: Any,
    example_inputs: Any = None,
    *,
    threads: int | None = None,
    **options: Unpack[Options],
) -> "Model | CompiledModule":
    """Compiles an ONNX model, given as a path or as bytes, or a PyTorch module.

    A module's `example_inputs` are a tensor, a tuple of arguments or a dict of keyword arguments.
    """
    if example_inputs is None and not hasattr(source, "forward"):
        return _open(source, options, threads, compiles=True, cache=False)
    if example_inputs is None or not hasattr(source, "forward"):
        raise InvalidArgument("a PyTorch module needs example inputs, and an ONNX model takes none")
    from ingot._torch import CompiledModule

    return CompiledModule(source, example_inputs, {"threads": threads, **options})


def load(
    source: Path | bytes,
    threads: int | None = None,
    *,
    pack: bool = False,
    cache: bool = True,
    **options: Unpack[Options],
) -> Model:
    """Opens a .ingot file, or compiles an ONNX model through the cache."""
    weights = options.get("weights")
    if not isinstance(weights, str):
        options["weights"] = None
    model = _open(source, options, threads, compiles=False, cache=bool(cache))
    if weights is not None and not isinstance(weights, str):
        model.bind(weights, pack=pack)
    return model

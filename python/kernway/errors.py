"""What Kernway raises. The text gives the cause and the remedy, and may change; programs go by the class."""

from collections.abc import Sequence


class Error(Exception):
    """The base of all of Kernway's exceptions."""

    inputs_to_fix: Sequence[str] = ()
    """The inputs whose values decide the model's structure. Pass them as `values`, and compile again."""

    needs_fixed_shapes: bool = False
    """Whether it may succeed if the model is compiled with `shapes`."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class InvalidModelError(Error, ValueError):
    """The model is not valid ONNX, or not a valid program of tensor expressions."""


class InvalidModuleError(Error, ValueError):
    """The file or the bytes are no module, or a damaged one."""


class InvalidInputError(Error, ValueError):
    """An input is missing or misshapen, or holds a bad value, such as an index out of range."""


class InputTypeError(InvalidInputError, TypeError):
    """An input is no array, or has the wrong type of element."""


class UnsupportedError(Error, NotImplementedError):
    """This version lacks an operator, a target or an option."""


class LimitError(Error, MemoryError):
    """Memory, or a stated limit, is too small."""


class UnavailableError(Error, RuntimeError):
    """This machine lacks LLVM, a driver or the device; or a node or a hub is out of reach, or refuses."""


class TerminatedError(Error, RuntimeError):
    """`RunOptions.terminate` ended the run."""


class InternalError(Error, RuntimeError):
    """A fault in Kernway."""

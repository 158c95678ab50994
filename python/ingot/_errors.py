"""Every failure raises one of these."""


class Error(Exception):
    """The base of all of Ingot's errors."""


class InvalidModel(Error):
    """The model breaks ONNX's rules or is ill-typed."""


class Unsupported(Error):
    """The model or option is valid, but needs something that Ingot lacks."""


class InvalidArgument(Error, ValueError):
    """An option, input or buffer is wrong."""


class InvalidFile(Error):
    """A .ingot file is damaged or from a newer release."""


class IoError(Error, OSError):
    """The system refused to read or write a file."""


class AssumptionFailed(Error):
    """The inputs contradict something that a .ingot file was compiled to assume."""


class RunError(Error):
    """The data made a step fail, such as an index out of range."""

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


class WorkerLost(Error):
    """Tells a flow that a worker has died. It was idle if it never saw the call."""

    def __init__(self, message: str, was_idle: bool) -> None:
        super().__init__(message)
        self.was_idle = was_idle


def describe(error: BaseException) -> str:
    """As UTF-8 can spell it. Ingot's own messages need no name of a class before them."""
    try:
        text = str(error).encode(errors="replace").decode()
    except Exception:
        text = ""
    if isinstance(error, Error):
        return text
    return f"{type(error).__name__}: {text}".removesuffix(": ")

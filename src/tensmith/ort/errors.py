"""ONNX Runtime's exceptions. Each is a `tensmith.Error` too."""

from tensmith.errors import Error


class OrtError(Error):
    """Its text begins as ONNX Runtime's does, since some programs search that."""

    status = "1 : FAIL"

    def __init__(self, cause: object = "") -> None:
        super().__init__(str(cause))

    def __str__(self) -> str:
        return f"[ONNXRuntimeError] : {self.status} : {super().__str__()}"


class Fail(OrtError):
    """The model cannot be compiled, or cannot run on these inputs."""


class InvalidArgument(OrtError):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(OrtError):
    status = "3 : NO_SUCHFILE"


class InvalidProtobuf(OrtError):
    status = "7 : INVALID_PROTOBUF"


class NotImplemented(OrtError):
    status = "9 : NOT_IMPLEMENTED"


class RuntimeException(OrtError):
    """This and the rest are never raised. They are here for the programs that name them."""


class InvalidGraph(OrtError): ...


class NoModel(OrtError): ...


class EngineError(OrtError): ...


class ModelLoaded(OrtError): ...


class EPFail(OrtError): ...

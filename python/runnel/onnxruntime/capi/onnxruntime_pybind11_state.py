"""ONNX Runtime's exceptions. Each that runnel raises has a runnel.Error as its cause."""


class Fail(Exception):
    pass


class InvalidArgument(Exception):
    pass


class NoSuchFile(Exception):
    pass


class InvalidProtobuf(Exception):
    pass


class InvalidGraph(Exception):
    pass


class NotImplemented(Exception):
    pass


class RuntimeException(Exception):
    pass


class EPFail(Exception):
    pass

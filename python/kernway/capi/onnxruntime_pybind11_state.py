"""Kernway's exceptions under ONNX Runtime's names."""

from .. import errors

Fail = errors.Error
RuntimeException = errors.Error
EPFail = errors.UnavailableError
InvalidArgument = errors.InvalidInputError
InvalidGraph = errors.InvalidModelError
InvalidProtobuf = errors.InvalidModelError
NoSuchFile = errors.FileError
NotImplemented = errors.UnsupportedError

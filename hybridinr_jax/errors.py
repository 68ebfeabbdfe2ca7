"""The one kind of error that users are meant to see."""


class CodecError(Exception):
    """A problem with the input or the request. Its message is one line: the cause, then the remedy."""

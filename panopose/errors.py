"""The errors that users are meant to see."""


class PanoPoseError(Exception):
    """An expected failure. Its message is one line that names the file, the cause and the remedy."""


class MissingWeights(PanoPoseError):
    """Pretrained weights are neither cached nor can be downloaded."""


class StorageError(Exception):
    """The object store failed, which says nothing about any file. Its message is one line for the user.

    It is neither an `OSError` nor a `PanoPoseError`, since libraries take the first for a missing file, and readers
    take either for a damaged one.
    """


def check_version(file: object, found: int, known: int, remedy: str = "Upgrade PanoPose") -> None:
    """Every older format is read, and no newer one."""
    if found > known:
        raise PanoPoseError(
            f"{file}: a newer PanoPose wrote this (format version {found}, and this one reads {known}). {remedy}."
        )

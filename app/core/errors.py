"""The errors that the command prints as one line."""


class UserError(ValueError):
    """A bad path, file or option, which the user can fix."""


class BadFile(UserError):
    """An unusable image or audio file, which --skip_bad_files may skip."""


class Unavailable(UserError):
    """A file that a server needs, such as its gallery, cannot be read. No request is at fault."""


class PeerError(RuntimeError):
    """Another process of the run has died or stopped responding."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(
            "Lost contact with another process of this run. Start them all again with --resume. "
            f"The cause: {str(cause).splitlines()[0][:200]}"
        )

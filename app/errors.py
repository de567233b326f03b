"""The error for mistakes that the user can mend."""


class UserError(ValueError):
    """A bad path, file or option. The command prints it as one line, with no traceback."""

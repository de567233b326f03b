"""The `hornwork` command. Keras is imported only once the backend is known."""

import os
import sys
from collections.abc import Sequence

from hornwork import __version__
from hornwork.cli import actions, usage
from hornwork.core.console import logger
from hornwork.core.errors import PeerError, UserError
from hornwork.flags.fields import FlagError
from hornwork.flags.parsing import suggestion
from hornwork.training.signals import Stopped

_COMMANDS = {
    "check": actions.check,
    "train": actions.train,
    "evaluate": actions.evaluate,
    "predict": actions.predict,
    "serve": actions.serve,
    "enrol": actions.enrol,
    "verify": actions.verify,
    "export": actions.export,
    "search": actions.search,
    "tasks": usage.list_tasks,
}


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if command in ("help", *usage.HELP_FLAGS):
            print(usage.OVERVIEW)
        elif command == "--version":
            print(f"hornwork {__version__}")
        elif command in _COMMANDS:
            _COMMANDS[command](rest)
        else:
            hint = suggestion(command, _COMMANDS) or f" The commands are {', '.join(_COMMANDS)}."
            raise UserError(f"Unknown command {command!r}.{hint}")
        sys.stdout.flush()
    except (UserError, FlagError) as error:
        logger.error(f"hornwork: {error}")
        return 2
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        logger.error(
            f"hornwork: {error.strerror}: {error.filename}"
            if error.filename
            else f"hornwork: {error}"
        )
        return 1
    except PeerError as error:
        logger.error(f"hornwork: {error}")
        return 1
    except Stopped as stop:
        logger.error(" ".join(["hornwork:", str(stop), *stop.__notes__]))
        return 128 + stop.number
    except KeyboardInterrupt:
        logger.error("hornwork: Interrupted.")
        return 130
    return 0

"""`python -m hornwork`, the same as the `hornwork` command."""

import sys

from hornwork.cli import main

sys.exit(main())

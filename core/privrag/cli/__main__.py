import sys

from privrag.cli import main

sys.exit(main())

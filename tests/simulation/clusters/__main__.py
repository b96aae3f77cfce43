"""python -m tests.simulation.clusters SEED [LAST]"""

import sys

from tests.simulation.__main__ import main
from tests.simulation.clusters.run import simulate
from tests.simulation.sites.mutants import WITHOUT

sys.exit(main("tests.simulation.clusters", simulate, WITHOUT))

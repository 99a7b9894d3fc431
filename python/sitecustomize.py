"""Does for a checkout on PYTHONPATH what an installed inferq-redirect.pth does. No wheel has it."""

import os
import site

site.addpackage(os.path.dirname(__file__), "inferq-redirect.pth", set())

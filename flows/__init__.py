"""The Prefect flows that a user, a schedule or the Run button starts."""

import lazy_loader

# The names are listed in __init__.pyi. Each is loaded on first use, because
# a plain run should not pay for the searches.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Makes the folder `tensmith_runtime` the package `tensmith`.

The runtime and the whole product thus share no module, and either can be installed or removed
beside the other. Where there are both, Python prefers the product's folder to this file.
"""

import os
from importlib.machinery import SourceFileLoader

if __name__ == "__main__":
    import tensmith.__main__  # noqa: F401
else:
    __path__ = [os.path.join(os.path.dirname(__file__), "tensmith_runtime")]
    exec(SourceFileLoader(__name__, os.path.join(*__path__, "__init__.py")).get_code(__name__))

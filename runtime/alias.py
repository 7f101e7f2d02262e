"""Makes `import tilewright` give the runtime's copy of the package, unless the full package is installed too."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

# In one folder a package wins over this module. An editable install lies further along the path.
_folders = [*(Path(entry, "tilewright") for entry in sys.path), Path(__file__).with_name("tilewright_runtime")]
_spec = spec_from_file_location(__name__, next(f / "__init__.py" for f in _folders if (f / "__init__.py").is_file()))
sys.modules[__name__] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])

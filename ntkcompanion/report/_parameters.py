"""Re-exports of the parameter helpers in `_utils`, because a lazy_loader stub can import only siblings."""

from .._utils.markdown import escape_markdown
from .._utils.parameters import check_parameters
from .._utils.user_code import import_function
from .._utils.validation import require_count, require_positive

__all__ = ["check_parameters", "escape_markdown", "import_function", "require_count", "require_positive"]

"""What needs lit itself."""

from ..testing._lit import embedding
from ..testing._lit.format import HloTest

"""What needs lit itself."""

from ..testing._lit import embedding, features
from ..testing._lit.format import HloTest

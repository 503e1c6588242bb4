"""The nets themselves, as immutable arrays from which a torch module is built at each call."""

from ._architecture import (
    PARAMETRIZATIONS,
    Architecture,
    ModuleArchitecture,
    PerceptronArchitecture,
)
from ._dense_stack import ACTIVATIONS
from ._find_layers import copy_module
from ._interface import Network
from ._ntk import NTKPerceptron
from ._perceptron import Perceptron, dense_layers
from ._user_module import MODULE_PREFIX, module_options
from ._user_net import UserNet

__all__ = [
    "ACTIVATIONS",
    "MODULE_PREFIX",
    "PARAMETRIZATIONS",
    "Architecture",
    "ModuleArchitecture",
    "NTKPerceptron",
    "Network",
    "Perceptron",
    "PerceptronArchitecture",
    "UserNet",
    "copy_module",
    "dense_layers",
    "module_options",
]

"""The parameter ``module``, and those of the form ``module__name``."""

from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from sklearn.utils import Tags
from torch import nn

from ..._base import StatefulEstimator, fitted
from ..networks import MODULE_PREFIX, ModuleArchitecture, copy_module, module_options

_Estimator: Any = StatefulEstimator if TYPE_CHECKING else object


class ModuleMixin(_Estimator):
    module: Any
    _module_params: dict[str, Any]

    module_ = fitted(lambda state: state.model.standalone())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of the form ``module__name``.

        Parameters
        ----------
        deep : bool, default=True
            Whether to list the parameters of parameters too.

        Returns
        -------
        params : dict
            The value of each.
        """
        return super().get_params(deep) | self._module_params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Any of the form ``module__name`` goes to the module's constructor.

        Parameters
        ----------
        **params
            The new values.

        Returns
        -------
        self : object
            The estimator.
        """
        options = {
            name: params.pop(name) for name in list(params) if name.startswith(MODULE_PREFIX)
        }
        super().set_params(**params)
        self._module_params = self._module_params | options
        return self

    def _stored_params(self) -> dict[str, Any]:
        """A module that lies on a GPU would keep a pickle from opening without one."""
        params = super()._stored_params()
        if isinstance(self.module, nn.Module):
            tensors = chain(self.module.parameters(), self.module.buffers())
            if any(not tensor.is_cpu for tensor in tensors):
                params["module"] = copy_module(self.module).cpu()
        return params

    def _adopt_params(self, params: dict[str, Any]) -> None:
        self._module_params = {k: v for k, v in params.items() if k.startswith(MODULE_PREFIX)}
        super()._adopt_params({k: v for k, v in params.items() if k not in self._module_params})

    def _architecture(self) -> ModuleArchitecture:
        for name in self._module_params:
            if not name.startswith(MODULE_PREFIX):
                raise TypeError(
                    f"{type(self).__name__} has no parameter {name!r}. To pass it to the "
                    f"module's constructor, write {MODULE_PREFIX}{name}."
                )
        return ModuleArchitecture(self.module, module_options(self._module_params))

    def _takes_new_columns(self) -> bool:
        return False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

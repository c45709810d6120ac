from types import SimpleNamespace

import pytest

from jobkeel import App


class Sale(SimpleNamespace):
    pass


@pytest.mark.parametrize("key", [7, ["2026", 7]])
def test_a_key_function_can_put_models_in_a_set(key):
    app = App()
    app.orms.append(
        SimpleNamespace(
            owns=lambda model: model is Sale,
            key_names=lambda model: ["id"],
            key_of=lambda sale, is_async: sale.id,
        )
    )

    @app.job(unique=lambda sales: set(sales))
    def bill(sales: list[Sale]) -> None: ...

    with app.fake():
        bill.enqueue([Sale(id=key)])
        assert bill.enqueue([Sale(id=key), Sale(id=key)]).duplicate

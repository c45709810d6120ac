from types import SimpleNamespace

import pytest

from jobkeel import App


class Sale(SimpleNamespace):
    pass


@pytest.fixture
def app():
    app = App()
    app.orms.append(
        SimpleNamespace(
            owns=lambda model: model is Sale,
            key_names=lambda model: ["id"],
            key_of=lambda sale, is_async: sale.id,
        )
    )
    return app


@pytest.mark.parametrize("key", [7, ["2026", 7]])
def test_a_key_function_can_put_models_in_a_set(app, key):
    @app.job(unique=lambda sales: set(sales))
    def bill(sales: list[Sale]) -> None: ...

    with app.fake():
        bill.enqueue([Sale(id=key)])
        assert bill.enqueue([Sale(id=key), Sale(id=key)]).duplicate


def test_the_test_kit_matches_a_model_or_its_key(app):
    @app.job
    def bill(sale: Sale) -> None: ...

    with app.fake() as queue:
        bill.enqueue(Sale(id=7))
        queue.assert_enqueued(bill, where={"sale": Sale(id=7)})
        queue.assert_enqueued(bill, where={"sale": 7})
        queue.assert_not_enqueued(bill, where={"sale": Sale(id=8)})

from . import operator_table


def test_the_operator_table_is_current():
    assert operator_table.PAGE.read_text(encoding="utf-8") == operator_table.page(), (
        "run tests.operator_table"
    )

import subprocess
import sys

from ... import schema_table


def test_the_table_is_that_of_the_pinned_pytorch():
    """In a process of its own, since other tests register operators."""
    program = "from tests.schema_table import TABLE, table; assert TABLE.read_text('utf-8') == table()"
    assert subprocess.run([sys.executable, "-c", program], cwd=schema_table.ROOT).returncode == 0

"""In CI everything that a test needs is installed, so a skip is a failure."""

import os

import pytest

_NO_MODEL = "needs a local model"


def _fail_if_skipped(report):
    if os.environ.get("CI") != "true" or not report.skipped or hasattr(report, "wasxfail"):
        return report
    reason = report.longrepr[2]
    if not (_NO_MODEL in reason and os.environ.get("JACKLINE_TEST_HUB_REFUSED")):
        report.outcome, report.longrepr = "failed", f"A skip is a failure in CI. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))

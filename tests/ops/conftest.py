import gc


def pytest_unconfigure():
    gc.unfreeze()  # or Triton 3.9 reports what tests/conftest.py froze as leaks, at exit

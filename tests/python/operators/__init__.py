"""The cases of operator_cases.py, one module to a family of operators."""

def user_warnings(recorded):
    """The garbage collector may add a ResourceWarning at any time, for a file of another test's."""
    return [each for each in recorded if issubclass(each.category, UserWarning)]

"""Values, errors and plug-in protocols that every other layer shares."""

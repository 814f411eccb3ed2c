"""All input is checked here, once, for every interface."""

"""Jobs, hosts, resources, configuration and facts: the words that every other layer uses."""

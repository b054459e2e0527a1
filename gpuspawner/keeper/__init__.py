"""A service that the hub runs beside itself, to start and stop servers over its REST API."""

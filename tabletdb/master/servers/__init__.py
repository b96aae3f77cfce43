"""The tablet servers, as the master knows them."""

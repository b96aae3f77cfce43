"""SQL on a tablet server, for our client and Google's alike: plans, views and a query's run."""

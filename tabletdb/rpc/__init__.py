"""How a call reaches a tablet: gRPC over HTTP/2, tablet locations, routing and retries."""

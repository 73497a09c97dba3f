"""`iforge demo`: two real Tasks on a real engine, on the CPU."""

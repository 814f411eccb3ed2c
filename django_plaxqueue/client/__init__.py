"""What programs call: queues, received jobs, primitives and topics."""

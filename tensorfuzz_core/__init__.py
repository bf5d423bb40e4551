"""The engine behind TensorFuzz. It is private: import `tensorfuzz` instead."""

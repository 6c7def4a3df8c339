"""From a program to a schedule: tiles, devices and an order. Pure: nothing here touches OpenCL."""

"""Plans and traces as users see them, and the simulator. Pure: nothing here touches OpenCL."""

"""The errors that are the devices' fault rather than the caller's."""


class DeviceError(RuntimeError):
    """An OpenCL device failed, or cannot be used."""


class NoDeviceError(DeviceError):
    """There is no usable OpenCL device."""

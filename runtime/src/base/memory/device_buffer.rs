//! Elements on a GPU.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::data::{Memory, Readable, RecvData, SendData, Writable, plain};
use super::run::Run;
use super::staged::{Space, Staged};
use crate::base::cuda::Device;
use crate::base::{Element, ErrorKind, Fault, Result};

/// Elements in the memory of a CUDA device, as a buffer for any operation.
///
/// Rankwire copies on streams of its own. So kernels that use the elements must have ended when an
/// operation starts, unless it is ordered on their [`Stream`](crate::Stream).
///
/// ```no_run
/// # use rankwire_runtime::{Communicator, DeviceBuffer, Result, op::Sum};
/// # fn sum(world: &Communicator) -> Result<Vec<f32>> {
/// let gradients = DeviceBuffer::from_slice(0, &[1.0_f32; 1000])?;
/// world.allreduce(gradients, Sum).wait()?.to_vec()
/// # }
/// ```
pub struct DeviceBuffer<T> {
    address: usize,
    len: usize,
    _owner: Box<dyn Send + Sync>,
    element: PhantomData<T>,
}

impl<T: Element + Pod> DeviceBuffer<T> {
    /// Allocates zeros on the device with this number, in its primary context.
    ///
    /// # Errors
    /// [`Device`](ErrorKind::Device), if there is no such device or it is full.
    pub fn zeroed(device: usize, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let allocation = Device::primary(device).and_then(|device| device.allocate(bytes));
        let allocation = allocation.map_err(|fault| fault.during("DeviceBuffer::zeroed"))?;
        // SAFETY: the allocation is this long, and nothing else knows of it.
        Ok(unsafe { Self::from_raw(allocation.address() as u64, len, allocation) })
    }

    /// Allocates as [`zeroed`](Self::zeroed) does, and copies the elements there.
    pub fn from_slice(device: usize, elements: &[T]) -> Result<Self> {
        let mut buffer = Self::zeroed(device, elements.len())?;
        buffer.copy_from_slice(elements).map(|()| buffer)
    }

    /// Takes memory that another library allocated. `owner` is dropped with the buffer, and so only after
    /// any operation on it has ended. Each operation asks the driver about the address, and fails with
    /// [`Device`](ErrorKind::Device) if no allocation holds all the elements.
    ///
    /// # Safety
    /// While an operation has the buffer, nothing frees or writes the elements, and nothing reads them
    /// if they are being overwritten.
    pub unsafe fn from_raw(address: u64, len: usize, owner: impl Send + Sync + 'static) -> Self {
        plain::<T>();
        Self { address: address as usize, len, _owner: Box::new(owner), element: PhantomData }
    }

    /// Overwrites all elements, and waits for that.
    pub fn copy_from_slice(&mut self, elements: &[T]) -> Result<()> {
        let (given, len) = (elements.len(), self.len);
        let copied = match given == len {
            true => self.staged().unpack(bytemuck::cast_slice(elements)),
            false => Err(Fault::new(
                ErrorKind::Invalid,
                format_args!("the slice has {given} elements, and the buffer {len}"),
            )),
        };
        copied.map_err(|fault| fault.during("copy_from_slice"))
    }

    /// Copies the elements to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let staged = self.staged();
        let copied = staged.check().and_then(|()| {
            let mut elements = bytemuck::zeroed_vec(self.len);
            staged.pack(bytemuck::cast_slice_mut(&mut elements)).map(|()| elements)
        });
        copied.map_err(|fault| fault.during("to_vec"))
    }
}

impl<T> DeviceBuffer<T> {
    /// The first element's `CUdeviceptr`, for kernels.
    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn staged(&self) -> Staged {
        let bytes = self.len.saturating_mul(size_of::<T>());
        // SAFETY: the constructor's contract, and the driver has said that the range is the device's.
        unsafe {
            Staged::new(self.address, Run::bytes(0, bytes), Space::of_device(self.address, bytes))
        }
    }
}

impl<T: Element> Readable<T> for DeviceBuffer<T> {
    fn memory(&self) -> Memory<&[T]> {
        Memory::Staged(self.staged())
    }

    fn element_count(&self) -> usize {
        self.len
    }
}

impl<T: Element> SendData for DeviceBuffer<T> {
    type Element = T;
}

impl<T: Element> Writable<T> for DeviceBuffer<T> {
    fn memory_mut(&mut self) -> Memory<&mut [T]> {
        Memory::Staged(self.staged())
    }
}

impl<T: Element> RecvData for DeviceBuffer<T> {}

impl<T> fmt::Debug for DeviceBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceBuffer({} at {:#x})", self.len, self.address)
    }
}

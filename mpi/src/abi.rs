//! The types and numbers that a program compiled against MPICH has built in.
//!
//! The tests include this file, and compare [`CONSTANTS`] and [`MPI_Status`] with `mpi.h`.
#![allow(dead_code, non_camel_case_types, non_snake_case)]

use std::ffi::c_int;

pub type MPI_Aint = isize;
pub type MPI_Count = i64;
pub type MPI_Offset = i64;

/// A pointer to C, and a small number here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct MPI_File(pub usize);

pub const MPI_FILE_NULL: MPI_File = MPI_File(0);

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct MPI_Status {
    /// The low half of the length in bytes.
    pub count_lo: c_int,
    /// The rest of the length, above one bit that says whether the receive was cancelled.
    pub count_hi_and_cancelled: c_int,
    pub MPI_SOURCE: c_int,
    pub MPI_TAG: c_int,
    pub MPI_ERROR: c_int,
}

macro_rules! constants {
    (
        handles { $($handle:ident { $($name:ident = $value:literal,)* })* }
        $(integers { $($integer:ident = $number:literal,)* })*
    ) => {
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            #[repr(transparent)]
            pub struct $handle(pub c_int);
            $(pub const $name: $handle = $handle(u32::cast_signed($value));)*
        )*
        $($(pub const $integer: c_int = $number;)*)*

        /// Every constant, under its name in C.
        pub const CONSTANTS: &[(&str, c_int)] = &[
            $($((stringify!($name), $name.0),)*)*
            $($((stringify!($integer), $integer),)*)*
            ("MPI_IN_PLACE", MPI_IN_PLACE as c_int),
            ("MPI_STATUS_IGNORE", MPI_STATUS_IGNORE as c_int),
            ("MPI_STATUSES_IGNORE", MPI_STATUS_IGNORE as c_int),
        ];
    };
}

pub const MPI_IN_PLACE: usize = usize::MAX;
pub const MPI_STATUS_IGNORE: usize = 1;
pub const MPI_BUFFER_AUTOMATIC: usize = usize::MAX - 1;

macro_rules! later_datatypes {
    ($($name:ident = $value:literal,)*) => {
        $(pub const $name: MPI_Datatype = MPI_Datatype($value);)*

        /// Those that MPICH has had only since version 5.
        pub const LATER_DATATYPES: &[(&str, c_int)] = &[$((stringify!($name), $value),)*];
    };
}

later_datatypes! {
    MPI_REAL2 = 0x4c00_0226, MPI_COMPLEX4 = 0x4c00_042e, MPI_INTEGER16 = 0x4c00_1032,
    MPI_LOGICAL1 = 0x4c00_0147, MPI_LOGICAL2 = 0x4c00_0248, MPI_LOGICAL4 = 0x4c00_0449,
    MPI_LOGICAL8 = 0x4c00_084a, MPI_LOGICAL16 = 0x4c00_104b, MPIX_BFLOAT16 = 0x4c00_024c,
}

constants! {
  handles {
    MPI_Comm {
        MPI_COMM_NULL = 0x0400_0000, MPI_COMM_WORLD = 0x4400_0000, MPI_COMM_SELF = 0x4400_0001,
    }
    MPI_Group {
        MPI_GROUP_NULL = 0x0800_0000, MPI_GROUP_EMPTY = 0x4800_0000,
    }
    MPI_Win {
        MPI_WIN_NULL = 0x2000_0000,
    }
    MPI_Session {
        MPI_SESSION_NULL = 0x3800_0000,
    }
    MPI_Info {
        MPI_INFO_NULL = 0x1c00_0000, MPI_INFO_ENV = 0x5c00_0001,
    }
    MPI_Errhandler {
        MPI_ERRHANDLER_NULL = 0x1400_0000, MPI_ERRORS_ARE_FATAL = 0x5400_0000,
        MPI_ERRORS_RETURN = 0x5400_0001, MPI_ERRORS_ABORT = 0x5400_0003,
    }
    MPI_Request {
        MPI_REQUEST_NULL = 0x2c00_0000,
    }
    MPI_Message {
        MPI_MESSAGE_NULL = 0x2c00_0000, MPI_MESSAGE_NO_PROC = 0x6c00_0000,
    }
    MPI_Op {
        MPI_OP_NULL = 0x1800_0000, MPI_MAX = 0x5800_0001, MPI_MIN = 0x5800_0002,
        MPI_SUM = 0x5800_0003, MPI_PROD = 0x5800_0004, MPI_LAND = 0x5800_0005,
        MPI_BAND = 0x5800_0006, MPI_LOR = 0x5800_0007, MPI_BOR = 0x5800_0008,
        MPI_LXOR = 0x5800_0009, MPI_BXOR = 0x5800_000a, MPI_MINLOC = 0x5800_000b,
        MPI_MAXLOC = 0x5800_000c, MPI_REPLACE = 0x5800_000d, MPI_NO_OP = 0x5800_000e,
    }
    MPI_Datatype {
        MPI_DATATYPE_NULL = 0x0c00_0000, MPI_CHAR = 0x4c00_0101, MPI_UNSIGNED_CHAR = 0x4c00_0102,
        MPI_SHORT = 0x4c00_0203, MPI_UNSIGNED_SHORT = 0x4c00_0204, MPI_INT = 0x4c00_0405,
        MPI_UNSIGNED = 0x4c00_0406, MPI_LONG = 0x4c00_0807, MPI_UNSIGNED_LONG = 0x4c00_0808,
        MPI_LONG_LONG_INT = 0x4c00_0809, MPI_FLOAT = 0x4c00_040a, MPI_DOUBLE = 0x4c00_080b,
        MPI_LONG_DOUBLE = 0x4c00_100c, MPI_BYTE = 0x4c00_010d, MPI_WCHAR = 0x4c00_040e,
        MPI_PACKED = 0x4c00_010f, MPI_LB = 0x4c00_0010, MPI_UB = 0x4c00_0011,
        MPI_2INT = 0x4c00_0816, MPI_SIGNED_CHAR = 0x4c00_0118, MPI_UNSIGNED_LONG_LONG = 0x4c00_0819,
        MPI_CHARACTER = 0x4c00_011a, MPI_INTEGER = 0x4c00_041b, MPI_REAL = 0x4c00_041c,
        MPI_LOGICAL = 0x4c00_041d, MPI_COMPLEX = 0x4c00_081e, MPI_DOUBLE_PRECISION = 0x4c00_081f,
        MPI_2INTEGER = 0x4c00_0820, MPI_2REAL = 0x4c00_0821, MPI_DOUBLE_COMPLEX = 0x4c00_1022,
        MPI_2DOUBLE_PRECISION = 0x4c00_1023, MPI_REAL4 = 0x4c00_0427, MPI_COMPLEX8 = 0x4c00_0828,
        MPI_REAL8 = 0x4c00_0829, MPI_COMPLEX16 = 0x4c00_102a, MPI_REAL16 = 0x4c00_102b,
        MPI_COMPLEX32 = 0x4c00_202c, MPI_INTEGER1 = 0x4c00_012d, MPI_INTEGER2 = 0x4c00_022f,
        MPI_INTEGER4 = 0x4c00_0430, MPI_INTEGER8 = 0x4c00_0831, MPI_CXX_BOOL = 0x4c00_0133,
        MPI_CXX_FLOAT_COMPLEX = 0x4c00_0834, MPI_CXX_DOUBLE_COMPLEX = 0x4c00_1035,
        MPI_CXX_LONG_DOUBLE_COMPLEX = 0x4c00_2036, MPI_INT8_T = 0x4c00_0137,
        MPI_INT16_T = 0x4c00_0238, MPI_INT32_T = 0x4c00_0439, MPI_INT64_T = 0x4c00_083a,
        MPI_UINT8_T = 0x4c00_013b, MPI_UINT16_T = 0x4c00_023c, MPI_UINT32_T = 0x4c00_043d,
        MPI_UINT64_T = 0x4c00_083e, MPI_C_BOOL = 0x4c00_013f, MPI_C_COMPLEX = 0x4c00_0840,
        MPI_C_DOUBLE_COMPLEX = 0x4c00_1041, MPI_C_LONG_DOUBLE_COMPLEX = 0x4c00_2042,
        MPI_AINT = 0x4c00_0843, MPI_OFFSET = 0x4c00_0844, MPI_COUNT = 0x4c00_0845,
        MPIX_C_FLOAT16 = 0x4c00_0246,
        MPI_FLOAT_INT = 0x8c00_0000, MPI_DOUBLE_INT = 0x8c00_0001, MPI_LONG_INT = 0x8c00_0002,
        MPI_SHORT_INT = 0x8c00_0003, MPI_LONG_DOUBLE_INT = 0x8c00_0004,
    }
  }
    integers {
        MPI_SUCCESS = 0, MPI_ERR_BUFFER = 1, MPI_ERR_COUNT = 2, MPI_ERR_TYPE = 3, MPI_ERR_TAG = 4,
        MPI_ERR_COMM = 5, MPI_ERR_RANK = 6, MPI_ERR_ROOT = 7, MPI_ERR_GROUP = 8, MPI_ERR_OP = 9,
        MPI_ERR_TOPOLOGY = 10, MPI_ERR_DIMS = 11, MPI_ERR_ARG = 12, MPI_ERR_UNKNOWN = 13,
        MPI_ERR_TRUNCATE = 14, MPI_ERR_OTHER = 15, MPI_ERR_INTERN = 16, MPI_ERR_IN_STATUS = 17,
        MPI_ERR_PENDING = 18, MPI_ERR_REQUEST = 19, MPI_ERR_ACCESS = 20, MPI_ERR_AMODE = 21,
        MPI_ERR_BAD_FILE = 22, MPI_ERR_CONVERSION = 23, MPI_ERR_DUP_DATAREP = 24,
        MPI_ERR_FILE_EXISTS = 25, MPI_ERR_FILE_IN_USE = 26, MPI_ERR_FILE = 27, MPI_ERR_INFO = 28,
        MPI_ERR_INFO_KEY = 29, MPI_ERR_INFO_VALUE = 30, MPI_ERR_INFO_NOKEY = 31, MPI_ERR_IO = 32,
        MPI_ERR_NAME = 33, MPI_ERR_NO_MEM = 34, MPI_ERR_NOT_SAME = 35, MPI_ERR_NO_SPACE = 36,
        MPI_ERR_NO_SUCH_FILE = 37, MPI_ERR_PORT = 38, MPI_ERR_QUOTA = 39, MPI_ERR_READ_ONLY = 40,
        MPI_ERR_SERVICE = 41, MPI_ERR_SPAWN = 42, MPI_ERR_UNSUPPORTED_DATAREP = 43,
        MPI_ERR_UNSUPPORTED_OPERATION = 44, MPI_ERR_WIN = 45, MPI_ERR_BASE = 46,
        MPI_ERR_LOCKTYPE = 47, MPI_ERR_KEYVAL = 48, MPI_ERR_RMA_CONFLICT = 49,
        MPI_ERR_RMA_SYNC = 50, MPI_ERR_SIZE = 51, MPI_ERR_DISP = 52, MPI_ERR_ASSERT = 53,
        MPI_ERR_RMA_RANGE = 55, MPI_ERR_RMA_ATTACH = 56, MPI_ERR_RMA_SHARED = 57,
        MPI_ERR_RMA_FLAVOR = 58, MPI_ERR_SESSION = 75, MPI_ERR_PROC_ABORTED = 76,
        MPI_ERR_VALUE_TOO_LARGE = 77, MPI_ERR_LASTCODE = 0x3fff_ffff,
    }
    integers {
        MPI_T_ERR_NOT_INITIALIZED = 60, MPI_T_ERR_INVALID_INDEX = 62, MPI_T_ERR_INVALID_HANDLE = 64,
        MPI_T_ERR_INVALID_SESSION = 67, MPI_T_ERR_INVALID_NAME = 73, MPI_T_ERR_INVALID = 74,
    }
    integers {
        MPI_KEYVAL_INVALID = 0x2400_0000, MPI_TAG_UB = 0x6440_0001, MPI_HOST = 0x6440_0003,
        MPI_IO = 0x6440_0005, MPI_WTIME_IS_GLOBAL = 0x6440_0007, MPI_UNIVERSE_SIZE = 0x6440_0009,
        MPI_LASTUSEDCODE = 0x6440_000b, MPI_APPNUM = 0x6440_000d, MPI_WIN_BASE = 0x6600_0001,
        MPI_WIN_SIZE = 0x6600_0003, MPI_WIN_DISP_UNIT = 0x6600_0005,
        MPI_WIN_CREATE_FLAVOR = 0x6600_0007, MPI_WIN_MODEL = 0x6600_0009,
    }
    integers {
        MPI_ANY_SOURCE = -2, MPI_ANY_TAG = -1, MPI_BSEND_OVERHEAD = 96, MPI_CART = 2,
        MPI_COMBINER_CONTIGUOUS = 3, MPI_COMBINER_DARRAY = 14, MPI_COMBINER_DUP = 2,
        MPI_COMBINER_F90_COMPLEX = 16, MPI_COMBINER_F90_REAL = 15, MPI_COMBINER_HINDEXED = 9,
        MPI_COMBINER_HINDEXED_BLOCK = 19, MPI_COMBINER_HVECTOR = 6, MPI_COMBINER_INDEXED = 7,
        MPI_COMBINER_INDEXED_BLOCK = 10, MPI_COMBINER_NAMED = 1, MPI_COMBINER_RESIZED = 18,
        MPI_COMBINER_STRUCT = 12, MPI_COMBINER_SUBARRAY = 13, MPI_COMBINER_VECTOR = 4,
        MPI_COMM_TYPE_HW_GUIDED = 2, MPI_COMM_TYPE_HW_UNGUIDED = 3, MPI_COMM_TYPE_SHARED = 1,
        MPI_CONGRUENT = 1, MPI_DISTRIBUTE_BLOCK = 121, MPI_DISTRIBUTE_CYCLIC = 122,
        MPI_DISTRIBUTE_DFLT_DARG = -49767, MPI_DISTRIBUTE_NONE = 123, MPI_DIST_GRAPH = 3,
        MPI_GRAPH = 1, MPI_IDENT = 0, MPI_LOCK_EXCLUSIVE = 234, MPI_LOCK_SHARED = 235,
        MPI_MAX_ERROR_STRING = 512, MPI_MAX_INFO_KEY = 255, MPI_MAX_INFO_VAL = 1024,
        MPI_MAX_LIBRARY_VERSION_STRING = 8192, MPI_MAX_OBJECT_NAME = 128,
        MPI_MAX_PROCESSOR_NAME = 128, MPI_MODE_NOCHECK = 1024, MPI_MODE_NOPRECEDE = 8192,
        MPI_MODE_NOPUT = 4096, MPI_MODE_NOSTORE = 2048, MPI_MODE_NOSUCCEED = 16384,
        MPI_ORDER_C = 56, MPI_ORDER_FORTRAN = 57, MPI_PROC_NULL = -1, MPI_ROOT = -3,
        MPI_SIMILAR = 2, MPI_SUBVERSION = 0, MPI_THREAD_FUNNELED = 1, MPI_THREAD_MULTIPLE = 3,
        MPI_THREAD_SERIALIZED = 2, MPI_THREAD_SINGLE = 0, MPI_TYPECLASS_COMPLEX = 3,
        MPI_TYPECLASS_INTEGER = 2, MPI_TYPECLASS_REAL = 1, MPI_UNDEFINED = -32766, MPI_UNEQUAL = 3,
        MPI_VERSION = 4, MPI_WIN_FLAVOR_ALLOCATE = 2, MPI_WIN_FLAVOR_CREATE = 1,
        MPI_WIN_FLAVOR_DYNAMIC = 3, MPI_WIN_FLAVOR_SHARED = 4, MPI_WIN_SEPARATE = 1,
        MPI_WIN_UNIFIED = 2, MPI_COMBINER_F90_INTEGER = 17,
    }
    integers {
        MPI_MODE_CREATE = 1, MPI_MODE_RDONLY = 2, MPI_MODE_WRONLY = 4, MPI_MODE_RDWR = 8,
        MPI_MODE_DELETE_ON_CLOSE = 16, MPI_MODE_UNIQUE_OPEN = 32, MPI_MODE_EXCL = 64,
        MPI_MODE_APPEND = 128, MPI_MODE_SEQUENTIAL = 256, MPI_SEEK_SET = 600, MPI_SEEK_CUR = 602,
        MPI_SEEK_END = 604, MPI_DISPLACEMENT_CURRENT = -54_278_278, MPI_MAX_DATAREP_STRING = 128,
    }
}

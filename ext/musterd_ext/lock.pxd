cdef extern from *:
    """
    #include <errno.h>
    #include <pthread.h>
    #include <sys/file.h>

    typedef union { pthread_mutex_t mutex; char room[64]; } shared_lock;

    #if defined(__linux__) || defined(__FreeBSD__)
    static inline int lock_init(shared_lock *lock) {
        pthread_mutexattr_t kind;
        int error = pthread_mutexattr_init(&kind);
        if (!error) error = pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        if (!error) error = pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
        return error ? error : pthread_mutex_init(&lock->mutex, &kind);
    }
    static inline int lock_acquire(shared_lock *lock, int fd) {
        int error = pthread_mutex_lock(&lock->mutex);
        /* Nothing needs repair: each change made under the lock takes effect with one store. */
        return error == EOWNERDEAD ? pthread_mutex_consistent(&lock->mutex) : error;
    }
    static inline void lock_release(shared_lock *lock, int fd) { pthread_mutex_unlock(&lock->mutex); }
    #else
    /* No robust mutexes here. The kernel drops a dead process's flock just as well. */
    static inline int lock_init(shared_lock *lock) { return 0; }
    static inline int lock_acquire(shared_lock *lock, int fd) {
        while (flock(fd, LOCK_EX)) if (errno != EINTR) return errno;
        return 0;
    }
    static inline void lock_release(shared_lock *lock, int fd) { flock(fd, LOCK_UN); }
    #endif
    """
    ctypedef struct shared_lock:
        pass
    int lock_init(shared_lock *lock) nogil
    int lock_acquire(shared_lock *lock, int fd) nogil
    void lock_release(shared_lock *lock, int fd) nogil


cdef class Lock:
    cdef shared_lock *shared
    cdef int fd

    cdef int initialize(self) except -1
    cpdef int acquire(self) except -1
    cpdef void release(self) noexcept

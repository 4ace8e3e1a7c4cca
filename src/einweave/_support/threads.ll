; How the team's threads wait for a parallel loop and share it out, without the GIL.
;
; Each thread has a slot. The caller has slot 0, whose `loop` says who has the team. It invites the
; others and sets to work at once. When no share is left it withdraws the invitations that have not
; been taken up, so a loop never waits for a thread to wake.

; state (0 idle, 1 invited, 2 working), whether a signal is pending, semaphore, loop, and padding
%Slot = type { i64, i64, ptr, ptr, [12 x i64] }
; next share, shares, their bounds, threads, scratch, its pitch, kernel, a, b, c, table, the number
; of borrowed threads that have come, and the floating-point flags that other threads have raised
%ParallelFor = type { i64, i64, ptr, i64, i64, i64, ptr, i64, i64, i64, i64, i64, i64 }

; A semaphore is one of Python's own locks, which every platform has.
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @sched_yield()
declare i32 @feclearexcept(i32)
declare i32 @feraiseexcept(i32)
declare i32 @fetestexcept(i32)

define void @initialise(ptr %slots, i64 %index) {
  %semaphore = call ptr @PyThread_allocate_lock()
  call i32 @PyThread_acquire_lock(ptr %semaphore, i32 0)
  %semaphore.at = getelementptr %Slot, ptr %slots, i64 %index, i32 2
  store ptr %semaphore, ptr %semaphore.at
  ret void
}

; The main loop of each thread but the caller: wait for an invitation, work, and signal the caller.
define void @serve(ptr %slots, i64 %index) {
  %slot = getelementptr %Slot, ptr %slots, i64 %index
  %loop.at = getelementptr %Slot, ptr %slots, i64 0, i32 3
  br label %idle
idle:
  call void @wait(ptr %slot)
  %answer = cmpxchg ptr %slot, i64 1, i64 2 seq_cst seq_cst
  %is_invited = extractvalue { i64, i1 } %answer, 1
  br i1 %is_invited, label %working, label %idle
working:
  %loop = load atomic ptr, ptr %loop.at seq_cst, align 8
  call void @wake_next(ptr %slots, ptr %loop, i64 %index)
  call void @help(ptr %loop, i64 %index)
  store atomic i64 0, ptr %slot seq_cst, align 8
  call void @post(ptr %slots)
  br label %idle
}

; The body of a parallel region of OpenMP, which may have more threads than the loop has scratch for.
define void @take_part(ptr %loop) {
  %come.at = getelementptr %ParallelFor, ptr %loop, i64 0, i32 11
  %index = atomicrmw add ptr %come.at, i64 1 seq_cst
  %threads = call i64 @field(ptr %loop, i64 3)
  %is_wanted = icmp slt i64 %index, %threads
  br i1 %is_wanted, label %working, label %done
working:  ; The caller is one of these threads, and must keep the flags that it had.
  %earlier = call i32 @fetestexcept(i32 -1)
  call void @help(ptr %loop, i64 %index)
  call i32 @feraiseexcept(i32 %earlier)
  br label %done
done:
  ret void
}

; Work until no share is left, and report the flags.
define internal void @help(ptr %loop, i64 %index) {
  call i32 @feclearexcept(i32 -1)
  call void @work(ptr %loop, i64 %index, i64 -1)
  %raised = call i32 @fetestexcept(i32 -1)
  %flags = zext i32 %raised to i64
  %flags.at = getelementptr %ParallelFor, ptr %loop, i64 0, i32 12
  atomicrmw or ptr %flags.at, i64 %flags seq_cst
  ret void
}

; Take the team if it is wanted and free, and then work on up to `%max_shares` shares.
define void @start(ptr %slots, ptr %loop, i64 %max_shares) {
  %threads = call i64 @field(ptr %loop, i64 3)
  %wants_help = icmp sgt i64 %threads, 1
  br i1 %wants_help, label %ask, label %work
ask:
  %loop.at = getelementptr %Slot, ptr %slots, i64 0, i32 3
  %answer = cmpxchg ptr %loop.at, ptr null, ptr %loop seq_cst seq_cst
  %was_free = extractvalue { ptr, i1 } %answer, 1
  br i1 %was_free, label %invite, label %work
invite:  ; from the last slot down, since one that is awake may at once signal those after it
  %previous = phi i64 [ %threads, %ask ], [ %index, %invite ]
  %index = sub i64 %previous, 1
  %slot = getelementptr %Slot, ptr %slots, i64 %index
  store atomic i64 1, ptr %slot release, align 8
  %are_more = icmp sgt i64 %index, 1
  br i1 %are_more, label %invite, label %wake
wake:
  call void @wake_next(ptr %slots, ptr %loop, i64 0)
  br label %work
work:
  call void @work(ptr %loop, i64 0, i64 %max_shares)
  ret void
}

; Let no more shares begin, wait for those that have, and free the team.
define void @join(ptr %slots, ptr %loop) {
  %shares = call i64 @field(ptr %loop, i64 1)
  store atomic i64 %shares, ptr %loop seq_cst, align 8
  %threads = call i64 @field(ptr %loop, i64 3)
  %loop.at = getelementptr %Slot, ptr %slots, i64 0, i32 3
  %owner = load atomic ptr, ptr %loop.at seq_cst, align 8
  %has_team = icmp eq ptr %owner, %loop
  br i1 %has_team, label %withdraw, label %done
withdraw:
  %index = phi i64 [ 1, %0 ], [ %index, %await ], [ %following, %move_on ]
  %slot = getelementptr %Slot, ptr %slots, i64 %index
  %answer = cmpxchg ptr %slot, i64 1, i64 0 seq_cst seq_cst
  %state = extractvalue { i64, i1 } %answer, 0
  %is_working = icmp eq i64 %state, 2
  br i1 %is_working, label %await, label %move_on
await:
  call void @wait(ptr %slots)
  br label %withdraw
move_on:
  %following = add i64 %index, 1
  %are_more = icmp slt i64 %following, %threads
  br i1 %are_more, label %withdraw, label %free
free:
  store atomic ptr null, ptr %loop.at seq_cst, align 8
  br label %done
done:
  ret void
}

; Claim shares one at a time, and call the kernel on each with this slot's scratch memory.
define internal void @work(ptr %loop, i64 %index, i64 %max_shares) {
  %shares = call i64 @field(ptr %loop, i64 1)
  %bounds.at = getelementptr %ParallelFor, ptr %loop, i64 0, i32 2
  %bounds = load ptr, ptr %bounds.at
  %first = call i64 @field(ptr %loop, i64 4)
  %pitch = call i64 @field(ptr %loop, i64 5)
  %offset = mul i64 %index, %pitch
  %scratch = add i64 %first, %offset
  %kernel.at = getelementptr %ParallelFor, ptr %loop, i64 0, i32 6
  %kernel = load ptr, ptr %kernel.at
  %a = call i64 @field(ptr %loop, i64 7)
  %b = call i64 @field(ptr %loop, i64 8)
  %c = call i64 @field(ptr %loop, i64 9)
  %table = call i64 @field(ptr %loop, i64 10)
  br label %again
again:
  %taken = phi i64 [ 0, %0 ], [ %one_more, %run ]
  %is_enough = icmp eq i64 %taken, %max_shares
  br i1 %is_enough, label %done, label %claim
claim:
  %share = atomicrmw add ptr %loop, i64 1 seq_cst
  %is_left = icmp slt i64 %share, %shares
  br i1 %is_left, label %run, label %done
run:
  %bound = getelementptr i64, ptr %bounds, i64 %share
  %start = call i64 @field(ptr %bound, i64 0)
  %stop = call i64 @field(ptr %bound, i64 1)
  call void %kernel(i64 %a, i64 %b, i64 %c, i64 %table, i64 %scratch, i64 %start, i64 %stop)
  %one_more = add i64 %taken, 1
  br label %again
done:
  ret void
}

; Wake four more threads, from 4 index + 1 on. Waking is slow, so they wake each other in a tree.
define internal void @wake_next(ptr %slots, ptr %loop, i64 %index) {
  %threads = call i64 @field(ptr %loop, i64 3)
  %before = mul i64 %index, 4
  %last = add i64 %before, 4
  br label %again
again:
  %previous = phi i64 [ %before, %0 ], [ %other, %signal ]
  %other = add i64 %previous, 1
  %is_mine = icmp sle i64 %other, %last
  %is_invited = icmp slt i64 %other, %threads
  %is_both = and i1 %is_mine, %is_invited
  br i1 %is_both, label %signal, label %done
signal:
  %slot = getelementptr %Slot, ptr %slots, i64 %other
  call void @post(ptr %slot)
  br label %again
done:
  ret void
}

; Signal a slot. A lock must not be released twice, so pending signals count as one.
define internal void @post(ptr %slot) {
  %pending.at = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %pending = atomicrmw xchg ptr %pending.at, i64 1 seq_cst
  %was_clear = icmp eq i64 %pending, 0
  br i1 %was_clear, label %release, label %done
release:
  %semaphore.at = getelementptr %Slot, ptr %slot, i64 0, i32 2
  %semaphore = load ptr, ptr %semaphore.at
  call void @PyThread_release_lock(ptr %semaphore)
  br label %done
done:
  ret void
}

; Wait for a signal. The next step seldom takes long to come, so spin for 0.3 ms before sleeping.
define internal void @wait(ptr %slot) {
  %semaphore.at = getelementptr %Slot, ptr %slot, i64 0, i32 2
  %semaphore = load ptr, ptr %semaphore.at
  br label %spin
spin:
  %tries = phi i64 [ 0, %0 ], [ %one_more, %yield ]
  %has_spun = icmp sge i64 %tries, 1000
  %sleeps = zext i1 %has_spun to i32
  %acquired = call i32 @PyThread_acquire_lock(ptr %semaphore, i32 %sleeps)
  %is_signalled = icmp ne i32 %acquired, 0
  br i1 %is_signalled, label %done, label %yield
yield:
  call i32 @sched_yield()
  %one_more = add i64 %tries, 1
  br label %spin
done:
  %pending.at = getelementptr %Slot, ptr %slot, i64 0, i32 1
  atomicrmw xchg ptr %pending.at, i64 0 seq_cst
  ret void
}

define internal i64 @field(ptr %words, i64 %position) alwaysinline {
  %word.at = getelementptr i64, ptr %words, i64 %position
  %word = load i64, ptr %word.at
  ret i64 %word
}

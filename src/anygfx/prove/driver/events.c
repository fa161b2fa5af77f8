// Events, on which the host sleeps. The GPU sets one by writing to its mailbox and raising an interrupt.
#include <stdlib.h>

#include "driver.h"

static const u64 EMPTY_MAILBOX = UINT64_MAX, MILLISECOND = 1000 * 1000;

typedef struct {
  bool has_mailbox, resets_itself, is_set;
  u32 waiters;
  u64 age;  // 1 at first, and 1 more each time that it is set
} Event;

static struct Events {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  Table all;  // an event's number is also that of its mailbox
  _Atomic u64 *mailboxes;
} events = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

void forget_events(void) { events = (struct Events){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}; }

static bool adopt_mailboxes(u64 handle) {
  u64 bytes, file_offset;
  u8 *page = hold_allocation(handle, &bytes, &file_offset);
  if (!page || bytes < KFD_SIGNAL_EVENT_LIMIT * sizeof(u64)) return false;
  events.mailboxes = memset(page, 0xff, bytes);
  return true;
}

bool is_mailbox_page(u64 address) { return locate(address, 1) == events.mailboxes; }

int create_event(struct kfd_ioctl_create_event_args *request) {
  LOCK_FOR_SCOPE(&events.lock);
  if (request->event_page_offset && !adopt_mailboxes(request->event_page_offset)) return EINVAL;
  bool has_mailbox =
      request->event_type == KFD_IOC_EVENT_SIGNAL || request->event_type == KFD_IOC_EVENT_DEBUG_EVENT;
  Event *event = malloc(sizeof *event);
  u32 number = event ? table_add(&events.all, event) : 0;
  if (!number || (has_mailbox && (!events.mailboxes || number >= KFD_SIGNAL_EVENT_LIMIT))) {
    table_take(&events.all, number);
    return free(event), ENOMEM;
  }
  *event = (Event){.has_mailbox = has_mailbox, .resets_itself = request->auto_reset, .age = 1};
  request->event_id = request->event_trigger_data = request->event_slot_index = number;
  request->event_page_offset = has_mailbox;  // the runtime has the page, and asks only whether this is 0
  return 0;
}

int destroy_event(struct kfd_ioctl_destroy_event_args *request) {
  LOCK_FOR_SCOPE(&events.lock);
  Event *event = table_take(&events.all, request->event_id);
  if (!event) return EINVAL;
  if (event->waiters) pthread_cond_broadcast(&events.changed);
  return free(event), 0;
}

static void set(Event *event) {
  event->is_set = !event->resets_itself || !event->waiters;
  event->age++;
  if (event->waiters) pthread_cond_broadcast(&events.changed);
}

int set_event(struct kfd_ioctl_set_event_args *request) {
  note_changed_signal();
  LOCK_FOR_SCOPE(&events.lock);
  Event *event = table_get(&events.all, request->event_id);
  return event ? set(event), 0 : EINVAL;
}

int reset_event(struct kfd_ioctl_reset_event_args *request) {
  LOCK_FOR_SCOPE(&events.lock);
  Event *event = table_get(&events.all, request->event_id);
  return event ? event->is_set = false, 0 : EINVAL;
}

void take_interrupt(void) {
  note_changed_signal();
  LOCK_FOR_SCOPE(&events.lock);
  for (u32 number = 0; number < events.all.capacity; number++) {
    Event *event = table_get(&events.all, number);
    if (event && event->has_mailbox && events.mailboxes[number] != EMPTY_MAILBOX)
      events.mailboxes[number] = EMPTY_MAILBOX, set(event);
  }
}

// ---- Waiting. An event has fired for a waiter once its age differs from the one that the waiter noted.

static u64 begin_waiting(Event *event, const struct kfd_event_data *data) {
  u64 last_age = event->has_mailbox ? data->signal_event_data.last_event_age : 0;
  u64 noted = event->is_set ? 0 : last_age ? last_age : event->age;
  event->is_set &= !event->resets_itself;
  event->waiters++;
  return noted;
}

static void end_waiting(Event *event, struct kfd_event_data *data, u64 noted) {
  event->waiters -= event->waiters > 0;
  if (event->has_mailbox && data->signal_event_data.last_event_age && event->age != noted)
    data->signal_event_data.last_event_age = event->age;
}

static u32 wait_result(const struct kfd_ioctl_wait_events_args *request, const u64 *noted) {
  const struct kfd_event_data *data = (void *)request->events_ptr;
  u32 fired = 0;
  for (u32 index = 0; index < request->num_events; index++) {
    const Event *event = table_get(&events.all, data[index].event_id);
    if (!event) return KFD_IOC_WAIT_RESULT_FAIL;
    fired += event->age != noted[index];
  }
  bool enough = fired == request->num_events || (fired && !request->wait_for_all);
  return enough ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
}

int wait_for_events(struct kfd_ioctl_wait_events_args *request) {
  struct kfd_event_data *data = (void *)request->events_ptr;
  u64 deadline =
      nanoseconds_now() + request->timeout * MILLISECOND * (request->timeout == UINT32_MAX ? 1000 : 1);
  wake_queues();
  LOCK_FOR_SCOPE(&events.lock);
  for (u32 index = 0; index < request->num_events; index++)
    if (!table_get(&events.all, data[index].event_id)) return EINVAL;
  u64 *noted = calloc(request->num_events + 1, sizeof *noted);
  if (!noted) return ENOMEM;
  for (u32 index = 0; index < request->num_events; index++)
    noted[index] = begin_waiting(table_get(&events.all, data[index].event_id), data + index);
  for (bool in_time = request->timeout;
       (request->wait_result = wait_result(request, noted)) == KFD_IOC_WAIT_RESULT_TIMEOUT && in_time;)
    in_time = wait_until(&events.changed, &events.lock, deadline);
  for (u32 index = 0; index < request->num_events; index++) {
    Event *event = table_get(&events.all, data[index].event_id);
    if (event) end_waiting(event, data + index, noted[index]);
  }
  free(noted);
  return request->wait_result == KFD_IOC_WAIT_RESULT_FAIL ? EIO : 0;
}

"""The flight state machine of one drone, from arming to landing. It has no ROS and no clock."""

from dataclasses import replace

import numpy as np

from sightflock.control import maneuvers
from sightflock.control.geofence import check_bounds
from sightflock.control.leader import ScriptedReference
from sightflock.control.pipeline import CommandPipeline, Constraints, PipelineInputs
from sightflock.control.waypoints import WaypointSchedule
from sightflock.geometry.rotations import norm, to_body
from sightflock.pilot.descent import DescentController
from sightflock.pilot.failsafe_supervisor import FailsafeSupervisor, Health
from sightflock.pilot.faults import Action, Fault, FaultCode
from sightflock.pilot.inputs import PilotInputs, PolicyOutputMonitor
from sightflock.pilot.operator_commands import FlightState, Mission, OperatorCommand, PilotStatus
from sightflock.pilot.site_frame import SiteFrame, create_site_frame
from sightflock.pilot.takeoff import TakeoffController
from sightflock.pilot.vehicle import AutopilotStatus, Mode, PilotOutput, Request
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats, make_empty_points

TICK_S = 0.05

_HEARTBEAT_LEAD_S = 1.0  # PX4 requires a running heartbeat before it enters Offboard.
_RETRY_S, _ARMING_TIMEOUT_S, _STATUS_DELAY_S = 0.5, 10.0, 1.2
_HYSTERESIS = 1.25  # The expert override ends at this multiple of `safety.takeover_m`.
_STOP_COMMANDS = OperatorCommand.LAND, OperatorCommand.HOLD


class FlightStateMachine:
    """Callers update `inputs` and submit commands; only `step` decides."""

    def __init__(
        self,
        inputs: PilotInputs,
        mission: Mission,
        settings: Settings,
        *,
        follow_expert: bool = False,
        safety_filter: bool = True,
    ) -> None:
        self.inputs, self.mission = inputs, mission
        self.state, self._resume_state = FlightState.WAITING, FlightState.FLOCKING
        self.fault: Fault | None = None
        self.expert_active = self._follow_expert = follow_expert
        self.position_enu_m: Floats = np.full(3, np.nan)  # In the site frame, once it is known.
        self._settings, self._safety_filter = settings, safety_filter
        self._pipeline, self._descent = CommandPipeline(settings), DescentController(settings)
        self._takeoff = TakeoffController(settings)
        self._failsafe = FailsafeSupervisor(self._pipeline.fault_timer)
        self._command: OperatorCommand | None = None
        self._site: SiteFrame | None = None
        self._entry_enu_m = self.position_enu_m  # Where the current state began.
        self._aborted = self._was_offboard = False
        self._now_s = self._entered_s = self._step_s = 0.0
        self._flocking_s, self._schedule_s = 0.0, 0.0
        self._requested_s = float("-inf")

    @property
    def status(self) -> PilotStatus:
        return PilotStatus(self.state, str(self.fault) if self.fault else None)

    def submit_command(self, command: OperatorCommand) -> None:
        """Queue `command` for the next step, which drops it if the state does not allow it."""
        if self._command not in _STOP_COMMANDS or command is OperatorCommand.LAND:
            self._command = command

    def set_goal(self, goal_enu_m: Floats) -> None:
        check_bounds("the goal", goal_enu_m, self._settings)
        mission = replace(self.mission, goal_enu_m=goal_enu_m)
        self.mission = replace(mission, leader=None, schedule=WaypointSchedule())

    def step(self, now_s: float) -> PilotOutput:
        return self.inputs.watchdog.filter_output(self._compute_output(now_s), now_s)

    def _compute_output(self, now_s: float) -> PilotOutput:
        if now_s != self._now_s:  # A second step at the same time revises the first.
            self._step_s, self._now_s = min(abs(now_s - self._now_s), 2 * TICK_S), now_s
            if self.state is FlightState.FLOCKING and not self._pipeline.fault_timer.is_holding:
                self._flocking_s += self._step_s
            if self._flocking_s:  # During holds too, or this drone's goal would lag the others'.
                self._schedule_s += self._step_s
        command, self._command, status = self._command, None, self.inputs.status
        if self.state in (FlightState.WAITING, FlightState.ARMING):
            self.inputs.update_clearance(now_s)
        else:
            self._update_position()
        if self.state.is_terminal:
            return PilotOutput()
        if self.state is FlightState.WAITING or status is None:
            return self._handle_waiting(command)
        if self.state is FlightState.ARMING:
            return self._handle_arming(status, command)
        return self._handle_flight(status, command)

    def shut_down(self) -> PilotOutput:
        """Return the last output: without it PX4 would keep flying the last velocity."""
        status = self.inputs.status
        airborne = status and status.armed and status.mode == Mode.OFFBOARD
        in_control = airborne and not (self.state is FlightState.WAITING or self.state.is_terminal)
        self._enter_state(FlightState.RELEASED)
        return PilotOutput(False, np.zeros(3), Request.LAND) if in_control else PilotOutput()

    @property
    def _elapsed_s(self) -> float:
        return self._now_s - self._entered_s

    def _enter_state(self, state: FlightState) -> PilotOutput:
        self.state, self._entry_enu_m, self._entered_s = state, self.position_enu_m, self._now_s
        if state is FlightState.DISPERSING:
            self._descent.start_descent(self._now_s, self.position_enu_m)
        elif state.is_cruise:
            self._takeoff.start_phase(self._now_s, self.position_enu_m)
        return PilotOutput()

    def _update_position(self) -> None:
        """Track the position also while PX4 or the safety pilot flies, for the status."""
        inputs, site = self.inputs, self._site
        if site and inputs.estimate and not inputs.get_estimate_fault(self._now_s):
            jump_m = site.update_position(inputs.estimate, inputs.get_current_pose(self._now_s))
            self.position_enu_m = site.position_enu_m
            self._pipeline.shift_hold_position(jump_m)
            self._descent.shift_positions(jump_m)

    def _throttle_request(self, request: Request) -> Request | None:
        """Repeat `request` every `_RETRY_S`, since requests and acknowledgments can be lost."""
        if abs(self._now_s - self._requested_s) < _RETRY_S:
            return None
        self._requested_s = self._now_s
        return request

    def _list_flight_faults(self) -> list[Fault]:
        faults = self.inputs.list_faults(self._now_s)
        return [fault for fault in faults if fault.code.action is not Action.NONE]

    def _check_preflight(self) -> Fault | None:
        inputs, settings = self.inputs, self._settings
        if faults := inputs.list_faults(self._now_s):
            return faults[0]
        assert inputs.estimate is not None
        site = create_site_frame(inputs.estimate, inputs.pose, self.mission, settings)
        if isinstance(site, Fault):
            return site
        self._site, self.position_enu_m = site, site.launch_enu_m
        return inputs.clearance.fault

    def _handle_waiting(self, command: OperatorCommand | None) -> PilotOutput:
        is_armed = self.inputs.status and self.inputs.status.armed
        self.fault = Fault(FaultCode.ALREADY_ARMED) if is_armed else self._check_preflight()
        can_arm = command is OperatorCommand.TAKE_OFF and not self.fault
        return self._enter_state(FlightState.ARMING) if can_arm else PilotOutput()

    def _handle_arming(self, px4: AutopilotStatus, command: OperatorCommand | None) -> PilotOutput:
        offboard, canceled = px4.mode == Mode.OFFBOARD, command in _STOP_COMMANDS
        if not offboard and (px4.armed or self._was_offboard):
            return self._release_control(px4)
        self._was_offboard = offboard
        if not self._aborted:
            faults = iter(self._list_flight_faults())
            self.fault = fault = next(faults, None) if px4.armed else self._check_preflight()
            if px4.armed and not fault and not canceled:
                self._enter_state(FlightState.CLIMBING)
                return PilotOutput(True)
            # PX4's checks depend on its current mode, so only the request to arm waits for them.
            if not (fault or px4.checks_pass):
                self.fault = Fault(FaultCode.PX4_CHECKS, hint=self.inputs.px4_hint)
            if not (canceled or px4.armed or self._elapsed_s > _ARMING_TIMEOUT_S):
                is_blocked = fault or self.inputs.clearance.arming_fault
                if self._elapsed_s < _HEARTBEAT_LEAD_S or is_blocked or (offboard and self.fault):
                    return PilotOutput(True)
                request = Request.ARM if offboard else Request.OFFBOARD
                return PilotOutput(True, request=self._throttle_request(request))
            self.fault = self.fault or self.inputs.clearance.arming_fault
            trigger = "canceled" if canceled else "fault" if self.fault else "PX4 refused"
            self.fault = Fault(FaultCode.TAKEOFF_ABORTED, trigger, cause=self.fault)
            self._aborted = True
            self._enter_state(FlightState.ARMING)
        # A request to arm may still be in transit. Without setpoints PX4 disarms by itself.
        if self._elapsed_s > (_ARMING_TIMEOUT_S if px4.armed else _STATUS_DELAY_S):
            return self._enter_state(FlightState.LANDING if px4.armed else FlightState.LANDED)
        disarm = self._throttle_request(Request.DISARM) if px4.armed else None
        return PilotOutput(True, request=disarm)

    def _release_control(self, px4: AutopilotStatus) -> PilotOutput:
        code = FaultCode.PX4_FAILSAFE if px4.failsafe else FaultCode.RC_OVERRIDE
        self.fault = Fault(code, cause=self.inputs.watchdog.fault or self.fault)
        return self._enter_state(FlightState.RELEASED)

    def _handle_flight(self, px4: AutopilotStatus, command: OperatorCommand | None) -> PilotOutput:
        if not px4.armed:
            if self.state is not FlightState.LANDING:
                self.fault = Fault(FaultCode.DISARMED)
            return self._enter_state(FlightState.LANDED)
        if self.state is FlightState.LANDING and px4.mode == Mode.LAND and not px4.failsafe:
            return PilotOutput()
        if px4.mode != Mode.OFFBOARD:
            return self._release_control(px4)
        faults = self._list_flight_faults()
        if fault := next((f for f in faults if f.code.action is Action.RELEASE), None):
            self.fault = fault  # PX4's mode is unknown. Without a heartbeat it runs its failsafe.
            self._enter_state(FlightState.RELEASED)
            return PilotOutput(velocity_enu_m_s=np.zeros(3))
        if command is OperatorCommand.HOLD and any(f.code.action.is_descent for f in faults):
            command = None  # It would only restart the descent.
        if command and (state := command.get_next_state(self.state)):
            if command is OperatorCommand.HOLD:
                self._resume_state = self.state
            resumed = self.state is FlightState.HOLDING and command is OperatorCommand.FLOCK
            restores_state = resumed and self._resume_state.is_cruise
            self._enter_state(self._resume_state if restores_state else state)
        command_m_s = self._compute_velocity(faults)
        setpoint_m_s = self._pipeline.limit_acceleration(command_m_s, self._now_s, self._step_s)
        land = self._throttle_request(Request.LAND) if self.state is FlightState.LANDING else None
        return PilotOutput(True, setpoint_m_s, land)

    def _compute_velocity(self, faults: list[Fault]) -> Floats:
        inputs, now_s, settings, site = self.inputs, self._now_s, self._settings, self._site
        assert site is not None
        if has_position := not inputs.get_estimate_fault(now_s):
            odometry_m = self.position_enu_m - site.total_jump_enu_m
            is_flocking = self.state is FlightState.FLOCKING
            inputs.check_detections(
                now_s, odometry_m, is_flocking, self._pipeline.avoidance_enu_m_s
            )
        source = inputs.select_neighbor_source(now_s)
        obstacles_m = inputs.get_obstacles_enu_m(now_s)
        if self.state is not FlightState.LANDING:
            faults += filter(None, [site.get_localization_fault(inputs.get_current_pose(now_s))])
            faults += filter(None, [self._takeoff.fault, *self._list_detection_faults()])
            is_trusted = self._record_tracks(source, obstacles_m)
            self._apply_failsafe(
                Health(faults, has_position, is_trusted, self._descent.follows_plan)
            )
        landing_m_s = np.array([0, 0, -min(maneuvers.DESCENT_M_S, settings.flocking.max_speed_m_s)])
        is_landing = self.state is FlightState.LANDING
        if not has_position:  # Neither the geofence nor the retreat monitor could bound a retreat.
            return self._pipeline.bypass_filter(landing_m_s if is_landing else np.zeros(3))
        if obstacles_m is None:  # Obstacles are static, so a blind drone still avoids them.
            obstacles_m = self._descent.recall_obstacles_enu_m(self.position_enu_m)
        predictor = source.predictor if source else None
        measured = PipelineInputs(now_s, self.position_enu_m, predictor, obstacles_m)
        if is_landing:  # Until PX4 has entered its Land mode.
            self._pipeline.fault_timer.cancel_hold()
            constraints = Constraints(floor=False, climb=False, geofence_return=False)
            return self._pipeline.filter_command(measured, landing_m_s, constraints)
        is_holding = self._pipeline.fault_timer.is_holding or self.state is FlightState.HOLDING
        if is_holding:
            desired_m_s: Floats = np.zeros(3)  # The pipeline replaces it.
        elif self.state is FlightState.FLOCKING:
            return self._handle_flocking(site, measured)
        elif self.state.is_descent:
            desired_m_s = self._handle_descent(source)
        else:
            desired_m_s = self._handle_takeoff(site)
        below_floor = not is_holding and self._entry_enu_m[2] < settings.safety.floor_m
        is_ascending = self.state is FlightState.CLIMBING and not self._takeoff.has_climbed
        is_waiting = self.state in (FlightState.CLIMBING, FlightState.CLIMBED, FlightState.GATHERED)
        constraints = Constraints(
            hold=self.state is FlightState.HOLDING,
            floor=not (self.state is FlightState.DESCENDING or below_floor),
            yields=is_waiting and not is_ascending,
            vertical_only=is_ascending,
            climb=not self.state.is_descent,  # A false positive below would push the drone up.
            geofence_return=not (site.has_jumped and (is_holding or self.state.is_descent)),
        )
        return self._pipeline.filter_command(measured, desired_m_s, constraints)

    def _list_detection_faults(self) -> list[Fault | None]:
        if self._follow_expert:  # The policy is only a fallback for the landing.
            return []
        check, has_timed_out = self.inputs.neighbor_check, self._takeoff.has_timed_out(self._now_s)
        faults = [self.inputs.policy.retreat.fault]
        # Above its launch position a drone waits for its neighbors, which clutter can hide.
        may_wait = self.state in (FlightState.CLIMBING, FlightState.CLIMBED) and not has_timed_out
        if self.state.is_cruise and not may_wait:  # The flock may leave one that holds or descends.
            faults.append(check.get_dropout_fault(self._now_s))
        if has_timed_out or self.state is FlightState.FLOCKING:  # By a resumed descent.
            faults.append(check.takeoff_fault)
        return faults

    def _record_tracks(self, source: PolicyOutputMonitor | None, obstacles: Floats | None) -> bool:
        """Keep the tracks for a contingency plan if they are trusted, and return whether so."""
        if not (source and source.latest and self.inputs.is_trusted(source, self._now_s)):
            return False
        time_s = source.latest.time_s
        self._descent.add_tracks(time_s, self.position_enu_m, source.neighbors_enu_m, obstacles)
        return True

    def _apply_failsafe(self, health: Health) -> None:
        now_s, descent = self._now_s, self._descent
        decision = self._failsafe.select_response(now_s, self.state, health, self.fault)
        self.fault = decision.fault
        if any(fault.code is FaultCode.FALSE_DETECTION for fault in health.faults):
            descent.set_anchor(self.position_enu_m)
        if decision.state:
            self._enter_state(decision.state)
        if decision.needs_plan and not descent.follows_plan:
            self.state = descent.start_contingency(now_s, self.position_enu_m)
        elif self.state.is_descent and now_s > descent.deadline_s:
            self._enter_state(FlightState.LANDING)
        if decision.skips_dispersal and self.state is FlightState.DISPERSING:
            self._enter_state(FlightState.DESCENDING)

    def _handle_flocking(self, site: SiteFrame, measured: PipelineInputs) -> Floats:
        inputs, settings, mission = self.inputs, self._settings, self.mission
        goal_enu_m = site.start_enu_m if mission.goal_enu_m is None else mission.goal_enu_m
        reference: Floats | ScriptedReference
        reference = goal_enu_m + mission.schedule.get_offset_enu_m(self._schedule_s)
        if mission.leader:
            offset_m = self.position_enu_m - site.start_enu_m
            reference = mission.leader.compute_reference(inputs.drone, self._flocking_s, offset_m)
        can_override = inputs.tracked and settings.safety.takeover_m and not self._follow_expert
        if can_override:
            limit_m = settings.safety.takeover_m * settings.airframe.scale
            limit_m *= _HYSTERESIS if self.expert_active else 1
            self.expert_active = bool(np.any(norm(inputs.expert.neighbors_enu_m) < limit_m))
        override_active = bool(can_override and self.expert_active)
        if override_active and isinstance(reference, ScriptedReference):
            reference = ScriptedReference(np.ones(3))
        output = (inputs.expert if self.expert_active else inputs.policy).latest
        assert output is not None and output.attitude is not None
        # Avoid true positions if there are any, so that a pair is slow before the override.
        avoided = inputs.expert if can_override or self.expert_active else inputs.policy
        measured = replace(measured, neighbors=avoided.predictor)
        correction_m_s = inputs.get_correction_enu_m_s(self._now_s) * (not override_active)
        velocity_flu_m_s = output.velocity_flu_m_s + to_body(output.attitude, correction_m_s)
        constraints = Constraints(self._safety_filter or override_active, needs_parallax=True)
        return self._pipeline.compute_flocking_command(
            measured, velocity_flu_m_s, output.attitude, reference, constraints
        )

    def _handle_takeoff(self, site: SiteFrame) -> Floats:
        check, now_s = self.inputs.neighbor_check, self._now_s
        sees_neighbors = check.has_passed and not check.get_dropout_fault(now_s)
        command, state = self._takeoff.compute_command(
            self.state,
            now_s,
            self.position_enu_m,
            site,
            sees_neighbors=sees_neighbors or self._follow_expert,
            must_gather=self.mission.start_enu_m is not None,
        )
        if state is not self.state:
            self._enter_state(state)
        return command

    def _handle_descent(self, source: PolicyOutputMonitor | None) -> Floats:
        neighbors_m = source.neighbors_enu_m if source else make_empty_points()
        command, state = self._descent.compute_command(
            self.state, self._now_s, self.position_enu_m, neighbors_m
        )
        if state is not self.state:
            self._enter_state(state)
        return command
